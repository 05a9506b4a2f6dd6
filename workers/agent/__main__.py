from workers.agent.main import main

main()
