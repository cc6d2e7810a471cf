"""What the studies that show a judge two answers share: the prompt, the sitting and its replay."""
