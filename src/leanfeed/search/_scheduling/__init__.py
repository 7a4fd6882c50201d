"""Running a tree of tasks in forked workers, within the budget."""
