from permway.cli.main import main

main()
