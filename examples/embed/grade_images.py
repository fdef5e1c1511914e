#!/usr/bin/env python3
"""grade_images.py LIBRUNG MODEL IMAGE...

Prints each image's name, grade, interval and probabilities, with nothing but ctypes.
"""

import ctypes as c
import sys
from pathlib import Path


class Bytes(c.Structure):
    _fields_ = (("data", c.c_char_p), ("size", c.c_size_t))


class Prediction(c.Structure):
    _fields_ = (
        ("status", c.c_int),
        ("grade", c.c_int32),
        ("low", c.c_int32),
        ("high", c.c_int32),
        ("expected", c.c_float),
        ("decision", c.c_int32),
        ("refer", c.c_char_p),
        ("error", c.c_char_p),
    )


def main(library: str, model_path: str, *images: str) -> None:
    rung = c.CDLL(library)
    rung.rung_last_error.restype = rung.rung_class_name.restype = c.c_char_p

    def check(status: int) -> None:
        if status != 0:
            sys.exit(rung.rung_last_error().decode(errors="replace"))

    model, context = c.c_void_p(), c.c_void_p()
    check(rung.rung_model_load(bytes(Path(model_path)), None, c.byref(model)))
    check(rung.rung_context_create(model, c.byref(context)))
    names = [rung.rung_class_name(model, i).decode() for i in range(rung.rung_class_count(model))]

    p, result = (c.c_float * len(names))(), Prediction()
    one, room = c.c_size_t(1), c.c_size_t(len(p))
    for image in images:
        data = Path(image).read_bytes()
        file = Bytes(data, len(data))
        check(rung.rung_predict_encoded(context, c.byref(file), one, c.byref(result), p, room))
        interval = f"{names[result.low]}..{names[result.high]}"
        print(image, names[result.grade], interval, *(f"{share:.6f}" for share in p))

    rung.rung_context_free(context)
    rung.rung_model_free(model)


if __name__ == "__main__":
    main(*sys.argv[1:])
