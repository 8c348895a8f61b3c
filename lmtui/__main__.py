from lmtui.cli.main import main

main()
