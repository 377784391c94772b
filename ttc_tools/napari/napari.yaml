name: ttc-tools
display_name: ttc
contributions:
  commands:
    - id: ttc-tools.panel
      title: Denoise or repaint a layer
      python_name: ttc_tools.napari.panel:Panel
  widgets:
    - command: ttc-tools.panel
      display_name: Denoise or repaint
