from tracereel._cli.main import main

main()
