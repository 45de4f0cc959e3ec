from unbed.cli import main

main()
