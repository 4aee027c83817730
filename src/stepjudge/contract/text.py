"""Making untrusted text safe to show and to store."""


def plain(text: str, limit: int | None = None) -> str:
    """Spell out whatever a terminal would act on, and cut the middle of overlong text."""
    if limit is not None and len(text) > limit:
        half = limit // 2
        text = f"{text[:half]} [...] {text[len(text) - half :]}"
    return "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text)


def one_line(text: str, limit: int = 80) -> str:
    """A submission's text, made fit to quote. A newline in it could forge a second finding."""
    return plain(text, limit).replace("\n", "\\n").replace("\t", "\\t")
