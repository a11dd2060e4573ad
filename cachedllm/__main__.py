from cachedllm._cli.main import main

raise SystemExit(main())
