// Language models. Classes, fields and settings are named as in Hugging Face transformers, so the
// path of a parameter is its name in a checkpoint.
#pragma once

#include <gradatim/models/causal_lm.h>
#include <gradatim/models/gemma3.h>
#include <gradatim/models/gpt2.h>
#include <gradatim/models/llama.h>
#include <gradatim/models/phi3.h>
#include <gradatim/models/qwen3_5.h>
