site_name: covary
site_description: Multi-view representation learning in Python
use_directory_urls: false # so that site/index.html works without a server

theme:
  font: false # the site fetches nothing from other hosts
  features:
    - content.code.copy
    - navigation.footer
    - navigation.sections
    - search.highlight

nav:
  - Start:
      - index.md
      - tutorials.md
      - training-tutorials.md
      - migrating.md
      - glossary.md
  - Guide:
      - methods.md
      - supervised.md
      - deep-models.md
      - contrastive.md
      - pretrained.md
      - fine-tuning.md
      - pytorch-inputs.md
      - your-data.md
      - files.md
      - significance.md
      - calibration.md
      - fitted-models.md
      - command-line.md
  - Measurements:
      - performance.md
      - experiments.md
      - results.md
  - Extending:
      - plugins.md
      - architecture.md
  - Reference:
      - reference/estimators.md
      - reference/linear-methods.md
      - reference/kernel-methods.md
      - reference/deep-methods.md
      - reference/encoders.md
      - reference/objectives.md
      - reference/optimizers.md
      - reference/data.md
      - reference/analysis.md
      - reference/experiments.md
      - reference/plugin-api.md

markdown_extensions:
  - admonition
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [core, plugins]
          options:
            extensions: [docs/griffe_options.py]
            preload_modules: [covary, covary_plugins]
            filters: ["!^_"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false
