"""One self-contained HTML page about a self-tuned model."""
