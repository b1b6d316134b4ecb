site_name: postprint
site_description: ICML 2026 papers as tools.
theme:
  font: false
  features: [content.code.copy, navigation.sections]
extra_css: [style.css]
exclude_docs: |
  generate.py
nav:
  - Home: index.md
  - Methods:
      - flownet: methods/flownet.md
      - branching: methods/branching.md
      - finitesum: methods/finitesum.md
      - pergrad: methods/pergrad.md
      - stackelberg: methods/stackelberg.md
      - turdpo: methods/turdpo.md
      - tpop: methods/tpop.md
      - fdiv: methods/fdiv.md
      - rewardbias: methods/rewardbias.md
      - oscs: methods/oscs.md
      - anchor: methods/anchor.md
      - peers: methods/peers.md
      - sharpq: methods/sharpq.md
      - ivq: methods/ivq.md
      - c2r: methods/c2r.md
      - worlds: methods/worlds.md
      - brains: methods/brains.md
      - cgtfra: methods/cgtfra.md
      - difa: methods/difa.md
  - Guides:
      - Tables: tables.md
      - The command line: command-line.md
      - Checking claims: claims.md
      - Many jobs: jobs.md
      - Public data: data.md
      - Language models: language-models.md
      - Agents and the simulated shell: agents.md
  - Python reference: reference.md
markdown_extensions:
  - admonition
  - tables
  - toc: { permalink: true }
  - pymdownx.highlight
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: google
            heading_level: 3
            inherited_members: true
            merge_init_into_class: true
            members_order: source
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
