"""Plain numbers become text, Markdown, HTML, LaTeX and frames. No statistics are computed here."""
