"""Install llama.cpp for this machine's GPU or CPU, and what else GGUF models need.

It takes the wheel of llama-cpp-python's makers, and compiles only if none works. To compile with
flags of your own, set CMAKE_ARGS. LLMEVAL_WHEELS names a mirror of the makers' wheels.
"""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--cpu", action="store_true", help="Leave the GPU unused.")


def run(arguments: argparse.Namespace) -> int:
    from pytest_llmeval.models.local.gguf.bindings import present_gpu
    from pytest_llmeval.tools.installing import CPU, install_llama_cpp

    gpu = None if arguments.cpu else present_gpu()
    backend = install_llama_cpp(gpu or CPU)
    if backend is None:
        print("llama.cpp could not be installed. Compiling it needs a C++ compiler: see above.")
        return 1
    print(f"llama.cpp is ready, for {backend}.")
    if gpu and backend != gpu:
        print("The GPU stays unused. Update its driver or install the CUDA toolkit, and try again.")
    return 0
