from cachedllm.cli import main

raise SystemExit(main())
