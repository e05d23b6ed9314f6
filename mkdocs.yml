site_name: sgct
site_description: Regression on sparse grids
theme:
  name: readthedocs
nav:
  - Guide: index.md
  - Concepts: concepts.md
  - Examples: examples.md
  - Inputs and limits: inputs.md
  - Data larger than memory: large-data.md
  - API: api.md
  - Methods: methods.md
  - Benchmarks: benchmarks.md
  - The papers, rerun: papers.md
  - From sparseSpACE and SG++: migration.md
  - Model files: file-format.md
  - Architecture: architecture.md
markdown_extensions:
  - toc:
      permalink: true
validation:
  links:
    anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src/python]
          options:
            docstring_style: numpy
            docstring_options:
              warn_unknown_params: false
              warn_missing_types: false
            show_root_heading: true
            show_source: false
            show_bases: false
            heading_level: 3
