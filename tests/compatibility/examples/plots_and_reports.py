import covary

views = covary.testing.sample_views(100)
model = covary.CCA(n_components=2).fit(views)

covary.plots.correlation_circle(model).savefig("circle.pdf")
covary.report(model, views, "report.html")

from covary.observers.tensorboard import TensorBoard

covary.plugin_manager().register(observer := TensorBoard("runs"))
covary.DCCA(optimizer={"epochs": 3}).fit(views)
covary.plugin_manager().unregister(observer)

from torch.utils.tensorboard import SummaryWriter


class Logger:
    @covary.hookimpl
    def covary_train_start(self):
        self.writer = SummaryWriter("runs/mine")

    @covary.hookimpl
    def covary_epoch(self, record):
        self.writer.add_scalar("loss", record["loss"], record["epoch"])

    @covary.hookimpl
    def covary_train_end(self):
        self.writer.close()


covary.plugin_manager().register(logger := Logger())
covary.DCCA(optimizer={"epochs": 3}).fit(views)
covary.plugin_manager().unregister(logger)
