"""Format plain numbers as text, Markdown, HTML, LaTeX and frames. No statistics are computed."""
