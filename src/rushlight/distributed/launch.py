"""`python -m torch.distributed.launch`: as `torch.distributed.run`, but the script is also given `--local-rank`."""

from rushlight.distributed.run import main

if __name__ == "__main__":
    main(passes_local_rank=True)
