from swarmflow.stages.main import main

main()
