from workers.embedded.runner import main

main()
