# The CUDA and NCCL modules, built where a toolkit is found.
