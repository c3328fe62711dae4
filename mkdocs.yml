# `make docs` builds the manual into build/site. manual/site.py adds the pages that are not in docs/.
site_name: fairmap
site_description: Make a table about people fair, and show the evidence.
site_dir: build/site
strict: true
hooks: [manual/site.py]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # the reader's own fonts, so that no page needs a network
  icon:
    logo: material/scale-balance
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
extra_css: [site.css]
extra:
  generator: false

markdown_extensions:
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      # The anchors that a repository's host gives, so that one link works in both places.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

plugins:
  - search
  - offline
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_section_style: list
            # A class's docstring also covers the keywords that it inherits.
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}
            extensions: [manual/docstrings.py]
            filters: ["!^_"]
            inherited_members: true
            separate_signature: true
            show_root_heading: true
            show_source: false
            show_bases: false
            show_labels: false

nav:
  - Home: index.md
  - Choosing a method: choosing.md
  - Limits: limits.md
  - How to:
      - Publish a table: publishing.md
      - Train on fair rows: training.md
      - Audit a model: decisions.md
      - Deploy a repair: deploying.md
      - Take groups as they come: groups.md
      - Work with large files: scaling.md
      - Examples: examples.md
  - Reference:
      - Reading the report: report.md
      - Glossary: glossary.md
      - Commands: commands.md
      - Python API: api.md
      - Classes and functions: reference/ # manual/site.py puts a page here for each public name
      - Columns and rules: tables.md
      - Files: files.md
      - Stored formats: formats.md
      - The map file: map-format.md
      - The parts of a map file: map-parts.md
  - How it works:
      - The methods: methods.md
      - Proofs: proofs.md
      - Scores and decisions: corrections.md
      - The papers' methods: paper-methods.md
  - Measurements:
      - Benchmarks: benchmarks.md
      - The papers' experiments: experiments.md
  - The project:
      - Architecture: architecture.md
      - Contributing: contributing.md
      - Changelog: changelog.md
      - Licence: licence.md
