from cachedsum.cli import main

main()
