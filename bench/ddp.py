"""Times PyTorch's DistributedDataParallel over Gloo, under mpirun; scaling.py and slow_link.py run this.

    ddp.py WORKLOAD STEPS MEETING_FILE ROWS

Each rank takes ROWS rows a step. One rank runs without the wrapper. Prints rows a second.
"""

import dataclasses
import os
import sys
import time

import torch

from peers import torch_net
from workloads import LR, WORKLOADS


def main(name: str, steps: int, meeting_file: str, rows_a_rank: int) -> None:
    rank, ranks = (int(os.environ[f"OMPI_COMM_WORLD_{part}"]) for part in ("RANK", "SIZE"))
    work = dataclasses.replace(WORKLOADS[name], bunch=rows_a_rank)
    torch.set_num_threads(1)
    net = torch_net(work)
    if ranks > 1:
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        torch.distributed.init_process_group("gloo", f"file://{meeting_file}", rank=rank, world_size=ranks)
        net = torch.nn.parallel.DistributedDataParallel(net, gradient_as_bucket_view=True)
    optimizer = torch.optim.SGD(net.parameters(), LR, work.momentum)
    inputs, targets = torch.randn(4 * work.bunch, *work.shape), torch.rand(4 * work.bunch, work.outputs())

    def run(count: int) -> None:
        for _ in range(count):
            rows = torch.randint(len(inputs), (work.bunch,))
            optimizer.zero_grad()
            ((net(inputs[rows]) - targets[rows]).square().sum() / (2 * work.bunch)).backward()
            optimizer.step()

    run(2)  # the second step rebuilds the buckets
    start = time.perf_counter()
    run(steps)
    if rank == 0:
        print(steps * ranks * work.bunch / (time.perf_counter() - start))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), sys.argv[3], int(sys.argv[4]))
