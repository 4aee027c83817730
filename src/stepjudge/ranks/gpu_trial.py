"""Computing on each GPU that a sandbox has. `stepjudge doctor` runs this as a program."""

import sys

import torch

if __name__ == "__main__":
    try:
        torch.cuda.init()
        for index in range(count := torch.cuda.device_count()):
            torch.ones(8, device=torch.device("cuda", index)).sum().item()
    except (AssertionError, RuntimeError) as error:  # The first is from a torch without CUDA.
        sys.exit(str(error).strip().partition("\n")[0])
    print(f"Torch computed on {count} GPUs.")
