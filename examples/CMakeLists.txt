# Part of Gradatim's build, or a project of its own against an installed Gradatim:
#
#   cmake -S examples -B build/examples -DCMAKE_PREFIX_PATH=$HOME/.local
#   cmake --build build/examples
cmake_minimum_required(VERSION 3.21)
project(GradatimExamples LANGUAGES C CXX)
if(PROJECT_IS_TOP_LEVEL)
  find_package(Gradatim REQUIRED)
endif()

function(add_example name source)
  add_executable(gradatim-${name} ${source})
  target_link_libraries(gradatim-${name} PRIVATE Gradatim::gradatim ${ARGN})
endfunction()

add_example(pinn pinn.cpp)
add_example(cartpole cartpole.cpp)
add_example(fine-tune fine_tune.cpp Gradatim::hub)
add_example(demo demo.cpp)
add_example(cnn cnn.cpp)
add_example(recurrences recurrences.cpp)
add_example(make-step simulation/make_step.cpp)
add_example(simulation simulation/simulation.c m)
