from jobledger_consumers.kibana.deployment import Deployment

Site = Deployment
