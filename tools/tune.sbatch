#!/usr/bin/env bash
# Tunes a list of shapes on a Slurm cluster. Each task of the array takes its share, on all the GPUs it is given.
#
#   job=$(sbatch --parsable --array=0-7 --gpus-per-node=8 tools/tune.sbatch parts --shapes shapes.csv)
#   sbatch --dependency=afterany:"$job" --wrap 'fp4jit db merge parts/*.json --out tuned.json'
#
# The first argument is a folder that every node can write; the rest go to `fp4jit tune`. FP4JIT names the program.
# A task that is requeued, or the same array submitted again, resumes.
#SBATCH --job-name=fp4jit-tune
#SBATCH --nodes=1
#SBATCH --exclusive
#SBATCH --requeue
set -euo pipefail

parts=${1:?name a folder for the parts, then the flags of fp4jit tune}
shift
part=$parts/part-${SLURM_ARRAY_TASK_ID:-0}
exec "${FP4JIT:-fp4jit}" tune "$@" --db "$part.json" --report "$part.html"
