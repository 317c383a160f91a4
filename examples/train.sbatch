#!/bin/bash
# Submit from the folder that holds train.py, with dlrun on PATH and your PyTorch environment active:
#
#     sbatch train.sbatch
#     sbatch train.sbatch --output-dir run resume.py --steps 1000    # any arguments are dlrun's
#
#SBATCH --job-name=train
#SBATCH --nodes=2
#SBATCH --gres=gpu:4
#SBATCH --cpus-per-task=8
#SBATCH --time=00:10:00

# No srun, MASTER_ADDR or port: dlrun starts one worker for each GPU of the allocation.
dlrun "${@:-train.py}"
