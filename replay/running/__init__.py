"""Run a task on live models, and run it again. `context.World` is the seam through which a replay repeats a solver."""
