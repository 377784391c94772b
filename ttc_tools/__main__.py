from ttc_tools.cli import main

main()
