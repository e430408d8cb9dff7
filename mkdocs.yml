# `make docs` builds the manual as a site. It loads nothing from the network.
site_name: Gradatim
site_dir: build/docs
# So that the pages also open from the disk.
use_directory_urls: false

strict: true
validation:
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

# In this order: the second one makes the navigation from all the pages.
hooks:
  - scripts/site/cpp_reference.py
  - scripts/site/pages.py

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.indexes, search.highlight]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      # The anchors that git hosts give to headings.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [python]
          options:
            allow_inspection: false
            filters: ["!^_", "^__(call|getitem|init)__$"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_attribute_values: false
            show_if_no_docstring: true
            show_labels: false
            show_root_toc_entry: false
            show_signature_annotations: true
            show_source: false
