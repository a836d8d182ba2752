from dlinear.cli.main import main

main()
