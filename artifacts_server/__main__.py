from artifacts_server.cli import main

main()
