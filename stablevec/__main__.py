from stablevec.cli import main

main()
