# The manual and the API reference as a site. `scripts/docs` builds it with Zensical.
site_name: fastanova
site_dir: site
use_directory_urls: false  # so that the pages open from disk, without a server

theme:
  font: false
  features: [navigation.sections, navigation.footer]

nav:
  - index.md
  - Start:
      - getting-started.md
      - coming-from.md
      - walkthrough.md
  - Guide:
      - fitting.md
      - formulas.md
      - tables.md
      - own-rows.md
      - dependent-rows.md
      - clusters.md
      - mixed.md
      - repeated.md
      - checking.md
      - simulation.md
      - screening.md
      - resampling.md
      - command-line.md
      - scale.md
  - Reference:
      - reference/fitting.md
      - reference/fit.md
      - reference/tests.md
      - reference/simulation.md
      - reference/screening.md
      - reference/resampling.md
      - reference/settings.md
  - Background:
      - levels.md
      - numerics.md
      - performance.md
      - architecture.md

markdown_extensions:
  - tables
  - toc:
      permalink: true
  - pymdownx.highlight
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            docstring_section_style: list
            filters: ["!^_", "!^state$"]  # `state` is for the library's own modules
            inherited_members: true
            members_order: source
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_symbol_type_heading: true
