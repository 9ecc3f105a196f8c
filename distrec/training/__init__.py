"""One loop for every model, alone and among workers, with its optimisers, checkpoints and logs."""
