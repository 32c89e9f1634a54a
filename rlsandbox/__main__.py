from rlsandbox.cli import main

main()
