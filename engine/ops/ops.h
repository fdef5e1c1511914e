// The ops from which models are built.
#pragma once

#include "engine/ops/autograd.h"
#include "engine/ops/batch_norm.h"
#include "engine/ops/collective.h"
#include "engine/ops/convolution.h"
#include "engine/ops/elementwise.h"
#include "engine/ops/layout.h"
#include "engine/ops/matmul.h"
#include "engine/ops/pooling.h"
#include "engine/ops/reduction.h"
