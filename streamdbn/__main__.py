from streamdbn.cli import main

main()
