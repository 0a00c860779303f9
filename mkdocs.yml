site_name: convspec
site_dir: build/site-docs
use_directory_urls: false
exclude_docs: hooks.py
hooks: [docs/hooks.py]
extra_css: [site.css]
theme:
  name: material
  font: false
  features: [navigation.indexes, content.code.copy]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default, toggle: {icon: material/weather-night, name: Dark}}
    - {media: "(prefers-color-scheme: dark)", scheme: slate, toggle: {icon: material/weather-sunny, name: Light}}
markdown_extensions: [pymdownx.highlight, pymdownx.superfences, {toc: {permalink: true}}]
validation: {omitted_files: warn, anchors: warn, unrecognized_links: warn}
nav:
  - Home: index.md
  - validating.md
  - backends.md
  - verdict.md
  - known-failures.md
  - ci.md
  - specs.md
  - commands.md
  - formats.md
  - benchmarks.md
  - faults.md
  - gpu.md
  - contributing.md
