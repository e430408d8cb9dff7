#include <gradatim/gradatim.h>

#include <iostream>

using namespace gradatim;

int main() {
  Parameter weight(tensor({1.0F, 2.0F, 3.0F, 4.0F}, {2, 2}));
  SGD optimizer({&weight}, {.lr = 0.5});
  auto step = compile([&](const Tensor& x) {
    Tensor loss = sum(matmul(x, weight));
    optimizer.update(grad(loss, std::vector{&weight}));
    return loss;
  });
  const Tensor x = tensor({1.0F, 1.0F}, {1, 2});
  for (int i = 0; i < 3; ++i) std::cout << step(x).item<float>() << '\n';

  // An exception has to cross from the library's C++ runtime into the program's.
  try {
    matmul(x, x);
  } catch (const Error&) {
    std::cout << "caught\n";
  }
}
