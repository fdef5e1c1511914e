"""The little of librung that the comparisons with other runtimes need."""

import ctypes as c
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

GREY, RGB = 1, 2
PREDICTION_BYTES = 40


class Pixels(c.Structure):
    _fields_ = (
        ("data", c.c_void_p),
        ("size", c.c_size_t),
        ("width", c.c_int32),
        ("height", c.c_int32),
        ("stride", c.c_size_t),
        ("channels", c.c_int32),
        ("bits", c.c_int32),
    )


class Model:
    def __init__(self, library: Path, model: Path, threads: int = 1, batch: int = 1) -> None:
        self.rung = c.CDLL(str(library.resolve()))
        self.rung.rung_last_error.restype = c.c_char_p
        handle, self.context = c.c_void_p(), c.c_void_p()
        options = (c.c_int32 * 2)(threads, batch)
        self.check_status(self.rung.rung_model_load(bytes(model), options, c.byref(handle)))
        self.check_status(self.rung.rung_context_create(handle, c.byref(self.context)))
        self.classes = self.rung.rung_class_count(handle)
        self.rung.rung_model_free(handle)

    def check_status(self, status: int) -> None:
        if status != 0:
            raise RuntimeError(self.rung.rung_last_error().decode())

    def call_predict_function(
        self, function: str, count: int, *inputs: object
    ) -> NDArray[np.float32]:
        p = np.empty((count, self.classes), np.float32)
        predictions = c.create_string_buffer(count * PREDICTION_BYTES)
        outputs = predictions, c.c_void_p(p.ctypes.data), c.c_size_t(p.size)
        self.check_status(
            getattr(self.rung, function)(self.context, *inputs, c.c_size_t(count), *outputs)
        )
        return p

    def predict_images(self, images: list[NDArray[np.uint8]]) -> NDArray[np.float32]:
        views = (Pixels * len(images))()
        for i, image in enumerate(images):
            height, width = image.shape[:2]
            channels = RGB if image.ndim == 3 else GREY
            views[i] = Pixels(image.ctypes.data, image.nbytes, width, height, 0, channels, 8)
        return self.call_predict_function("rung_predict_pixels", len(images), views)

    def predict_rows(self, names: list[str], rows: list[list[str]]) -> NDArray[np.float32]:
        def encode_strings(items: list[str]) -> object:
            return (c.c_char_p * len(items))(*(item.encode() for item in items))

        cells = encode_strings([cell for row in rows for cell in row])
        return self.call_predict_function(
            "rung_predict_rows", len(rows), encode_strings(names), c.c_size_t(len(names)), cells
        )
