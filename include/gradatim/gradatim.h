// The whole library.
#pragma once

#include <gradatim/autodiff.h>
#include <gradatim/base.h>
#include <gradatim/compile.h>
#include <gradatim/models.h>
#include <gradatim/module.h>
#include <gradatim/nn.h>
#include <gradatim/ops.h>
#include <gradatim/optimizers.h>
#include <gradatim/scope.h>
#include <gradatim/state.h>
#include <gradatim/tensor.h>
