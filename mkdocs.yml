site_name: Tilewright
site_description: Tile kernels and NumPy code, compiled in milliseconds for CUDA GPUs and CPUs
site_dir: build/site
strict: true
hooks: [docs/hooks.py]
exclude_docs: |
  *.py
  __pycache__/
watch: [README.md, CHANGELOG.md, examples, python]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default, primary: teal, accent: teal}
    - {media: "(prefers-color-scheme: dark)", scheme: slate, primary: teal, accent: teal}

extra_css: [site.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [python]
          options:
            extensions: [docs/runtime_docstrings.py]
            filters: ["!^_", "^__call__$", "^__getitem__$"]
            heading_level: 3
            line_length: 80
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_attribute_values: false
            show_bases: false
            show_labels: false
            show_overloads: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            show_symbol_type_heading: true

nav:
  - Start:
      - Overview: index.md
      - getting-started.md
      - sharp-edges.md
      - from-triton.md
      - cutile.md
      - speed.md
      - Changelog: CHANGELOG.md
  - Guides:
      - speed-up-numpy.md
      - training.md
      - tutorial.md
      - debugging.md
      - deploying.md
      - integrations.md
  - Reference:
      - Kernels: [language.md, launching.md, tuning.md, math.md]
      - Whole arrays:
          - tensor-functions.md
          - numpy.md
          - structures.md
          - gradients.md
          - placement.md
          - layouts.md
          - pytorch.md
      - Tools: [analysis.md, command.md, export.md, promises.md]
  - API:
      - api/kernels.md
      - api/functions.md
      - api/running.md
      - api/dtypes.md
      - api/tiles.md
      - api/elementwise.md
      - api/reductions.md
      - api/memory.md
      - api/analysis.md
      - api/errors.md
      - api/random.md
      - api/layout.md
      - api/tune.md
      - api/sim.md
  - Internals:
      - architecture.md
      - cpu.md
      - cpu-products.md
      - gpu.md
      - simulator.md
      - cost-model.md
      - contributing.md
      - glossary.md
