"""One evaluation, from outside the sandbox: it holds the clock and gives the verdict."""
