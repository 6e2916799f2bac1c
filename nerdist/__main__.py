from nerdist.cli import main

main()
