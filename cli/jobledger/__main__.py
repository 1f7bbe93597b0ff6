from jobledger.main import main

main()
