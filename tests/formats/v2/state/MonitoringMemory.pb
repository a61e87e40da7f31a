

training/job"out_of_memory