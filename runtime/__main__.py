from heeler.cli import main

main()
