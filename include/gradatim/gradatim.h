// The whole C++ library.
#pragma once

#include <gradatim/autodiff.h>
#include <gradatim/base.h>
#include <gradatim/checkpoint.h>
#include <gradatim/compile.h>
#include <gradatim/compiler.h>
#include <gradatim/ema.h>
#include <gradatim/export.h>
#include <gradatim/lora.h>
#include <gradatim/models.h>
#include <gradatim/module.h>
#include <gradatim/nn.h>
#include <gradatim/ops.h>
#include <gradatim/optimizers.h>
#include <gradatim/profile.h>
#include <gradatim/pure.h>
#include <gradatim/ranks.h>
#include <gradatim/scan.h>
#include <gradatim/scope.h>
#include <gradatim/sharding.h>
#include <gradatim/state.h>
#include <gradatim/tensor.h>
