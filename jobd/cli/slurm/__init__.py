"""Look-alikes of sbatch, squeue, scancel and sacct, which talk to jobd."""
