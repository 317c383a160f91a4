add_subdirectory(sources)
add_subdirectory(slurm)
